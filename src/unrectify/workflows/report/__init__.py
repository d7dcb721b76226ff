"""The report: its plan, and the sections that each analysis fills."""
