"""Parts, evidence, findings, verdicts and the records on disk."""
