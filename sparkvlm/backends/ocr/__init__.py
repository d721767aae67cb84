"""Private. Reads the words of a page by OCR: with PP-OCR's two networks, or with Tesseract."""
