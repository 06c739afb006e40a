"""Private to tilecast: runs planned loop nests. Knows no layout name, file format or HTTP."""
