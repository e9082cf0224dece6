source: full
