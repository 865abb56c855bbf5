"""The public result of `lw.analyze`: its worded members, its page and its JSON."""
