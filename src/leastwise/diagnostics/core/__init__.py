"""The residuals, tests and spec edits that the checks of several assumptions share."""
