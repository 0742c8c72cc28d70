"""What users hold and call: `LiveGraph`, `cgi.capture` and `cgi.adopt`."""
