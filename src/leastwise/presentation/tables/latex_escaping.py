"""Convert Unicode text to ASCII LaTeX that compiles in every engine without a package."""

import re
import unicodedata


def _parse_commands(template: str, entries: str) -> dict[str, str]:
    """Map the first character of each space-separated entry to `template`, with the rest as the command name."""
    return {entry[0]: template % entry[1:] for entry in entries.split()}


_REPLACEMENTS = frozendict(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, these would be read as its options
    | {"–": "--", "—": "---", "‐": "-", "−": "$-$", "‘": "`", "’": "'", "“": "``", "”": "''", "′": "$'$"}
    | {"\N{NO-BREAK SPACE}": "~", "ο": "o", "ℓ": r"$\ell$", "ℏ": r"$\hbar$"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))  # Greek capitals that have no command
    | _parse_commands(
        r"\%s{}",
        r"""\textbackslash ~textasciitilde ^textasciicircum <textless >textgreater |textbar `textasciigrave
        ßss æae ÆAE œoe ŒOE øo ØO łl ŁL ıi ¡textexclamdown ¿textquestiondown §S ¶P †dag ‡ddag •textbullet
        £pounds €texteuro ¥textyen ¢textcent ₩textwon ₦textnaira ₫textdong ₱textpeso ‰textperthousand
        °textdegree ©copyright ®textregistered ™texttrademark""",
    )
    | _parse_commands(
        r"{\fontencoding{T1}\selectfont\%s}",
        '"textquotedbl ðdh ÐDH þth ÞTH đdj ĐDJ ŋng ŊNG «guillemotleft »guillemotright „quotedblbase',
    )
    | _parse_commands(
        r"$\%s$",
        """αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho
        σsigma ςvarsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma
        ΥUpsilon ΦPhi ΨPsi ΩOmega ≤leq ≥geq ⩽leq ⩾geq ≠neq ≈approx ≡equiv ∼sim ≃simeq ≅cong ∝propto ≪ll ≫gg
        ±pm ∓mp ×times ÷div ·cdot ⋅cdot ∙cdot ∗ast ∘circ √surd ∞infty ∂partial ∇nabla ∆Delta ∑Sigma ∏Pi ∫int
        ∈in ∉notin ⊂subset ⊃supset ⊆subseteq ⊇supseteq ∩cap ∪cup ∅emptyset ∧wedge ∨vee ¬neg ∀forall ∃exists
        ⊥perp ∥parallel ⊕oplus ⊗otimes →rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow
        ⇒Rightarrow ⇐Leftarrow ⇔Leftrightarrow ⟨langle ⟩rangle""",
    )
)
# A combining mark -> its command in text mode and, if there is one, in math mode.
_ACCENTS = frozendict(
    {
        "\N{COMBINING GRAVE ACCENT}": (r"\`{%s}", "grave"),
        "\N{COMBINING ACUTE ACCENT}": (r"\'{%s}", "acute"),
        "\N{COMBINING CIRCUMFLEX ACCENT}": (r"\^{%s}", "hat"),
        "\N{COMBINING TILDE}": (r"\~{%s}", "tilde"),
        "\N{COMBINING MACRON}": (r"\={%s}", "bar"),
        "\N{COMBINING OVERLINE}": (r"\={%s}", "bar"),
        "\N{COMBINING BREVE}": (r"\u{%s}", "breve"),
        "\N{COMBINING DOT ABOVE}": (r"\.{%s}", "dot"),
        "\N{COMBINING DIAERESIS}": (r"\"{%s}", "ddot"),
        "\N{COMBINING CARON}": (r"\v{%s}", "check"),
        "\N{COMBINING RING ABOVE}": (r"\r{%s}", None),
        "\N{COMBINING DOUBLE ACUTE ACCENT}": (r"\H{%s}", None),
        "\N{COMBINING DOT BELOW}": (r"\d{%s}", None),
        "\N{COMBINING MACRON BELOW}": (r"\b{%s}", None),
        "\N{COMBINING CEDILLA}": (r"\c{%s}", None),
        "\N{COMBINING COMMA BELOW}": (r"\textcommabelow{%s}", None),
        "\N{COMBINING OGONEK}": (r"{\fontencoding{T1}\selectfont\k{%s}}", None),
    }
)
_COMBINING_CLASS_ABOVE = 230
_SCRIPT_COMMANDS = frozendict({"<super>": r"\textsuperscript{%s}", "<sub>": r"\textsubscript{%s}"})

# The arguments are a code point and its UTF-8 bytes. XeTeX and LuaTeX typeset the character. pdfTeX does so if the
# document declares it, as a Cyrillic font encoding does, and otherwise prints the code point.
_FALLBACK_MACRO = r"\lwchar"
_FALLBACK_DEFINITION = (
    r"\providecommand{\lwchar}[2]{\ifdefined\Uchar\Uchar\string"
    r'"#1 \else\ifcsname u8:\detokenize{#2}\endcsname#2\else[U+#1]\fi\fi}%'
)


def escape_latex(text: str) -> str:
    """Return `text` as ASCII LaTeX. Pass the finished fragment to `define_fallback_macro`."""
    clusters = re.findall(r".[\u0300-\u036f]*", unicodedata.normalize("NFC", text), re.DOTALL)
    return re.sub(r"(^|\{\[\}|, )-(?=\d)", r"\1$-$", "".join(map(_escape_cluster, clusters)))


def define_fallback_macro(fragment: str) -> str:
    """Prepend the definition of the macro for characters that have no command, if `fragment` uses it."""
    return f"{_FALLBACK_DEFINITION}\n{fragment}" if _FALLBACK_MACRO in fragment else fragment


def _escape_cluster(cluster: str) -> str:
    """Escape one character and the combining marks that follow it."""
    if cluster in _REPLACEMENTS:
        return _REPLACEMENTS[cluster]
    if cluster.isascii():
        return cluster
    if accented := _escape_accented(cluster):
        return accented
    if len(cluster) > 1:
        return "".join(map(_escape_cluster, cluster))
    # A compatibility character, such as ², ½ or µ, is equivalent to simpler characters.
    if (equivalent := unicodedata.normalize("NFKC", cluster)) != cluster:
        numerator, slash, denominator = equivalent.partition("\N{FRACTION SLASH}")
        if slash:  # on the baseline, 1½ would read as 11/2
            return rf"\textsuperscript{{{numerator}}}/\textsubscript{{{denominator}}}"
        tag = unicodedata.decomposition(cluster).partition(" ")[0]
        return _SCRIPT_COMMANDS.get(tag, "%s") % escape_latex(equivalent)
    # LaTeX declares some non-letters that its default font encoding lacks, and typesetting those is an error.
    encoded = "".join(f"^^{byte:02x}" for byte in cluster.encode()) if cluster.isalpha() else ""
    return f"{_FALLBACK_MACRO}{{{ord(cluster):04X}}}{{{encoded}}}"


def _escape_accented(cluster: str) -> str | None:
    """Return a Latin or Greek letter with its accents, or None if `cluster` is not one or an accent has no command."""
    base, *marks = list(unicodedata.normalize("NFD", cluster))
    if not (marks and base.isalpha() and (base.isascii() or base in _REPLACEMENTS) and set(marks) <= _ACCENTS.keys()):
        return None
    latex = _REPLACEMENTS.get(base, base)
    # Marks above the letter are applied first, and only math mode can stack them.
    marks.sort(key=unicodedata.combining, reverse=True)
    if base.isascii() and len(marks) > 1 and unicodedata.combining(marks[1]) == _COMBINING_CLASS_ABOVE:
        latex = rf"$\mathrm{{{base}}}$"
    for text_template, math_command in (_ACCENTS[mark] for mark in marks):
        if latex.startswith("{"):  # an accent command cannot take a change of font encoding
            return None
        if latex.startswith("$") and math_command:
            latex = rf"$\{math_command}{{{latex.strip('$')}}}$"
        else:
            latex = text_template % latex
    return latex
