"""The report's content, and the HTML page that shows it."""
