"""Private. Requests, results, errors, options and protocols: what every layer shares."""
