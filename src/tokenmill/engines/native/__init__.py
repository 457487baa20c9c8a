"""WordPiece, Unigram and word vocabularies, in compiled kernels.

Text is cut into *chunks*, at places that neither the normaliser nor the pre-tokenizer looks across,
and each distinct chunk is encoded once. To encode one, it is cut into *clusters*, at places that
the normaliser does not look across, and the reference normalises each distinct cluster once.
Kernels then split the chunk into *words*, as the pre-tokenizer would, and run the model on each.
"""
