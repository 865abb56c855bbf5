"""`lw.table`: several fits side by side, as text, Markdown, HTML, LaTeX, CSV or Word."""
