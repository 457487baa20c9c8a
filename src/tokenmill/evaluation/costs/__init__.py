"""Why a language costs what it does, and which setting would help."""
