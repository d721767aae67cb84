"""Works out a page's structure from where its words are, whether they come from a PDF or from OCR."""
