"""Every sentence, table, plot and report: views of the records that the lower layers return."""
