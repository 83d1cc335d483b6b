"""A linear head under an eraser that is affine in the mask: exact answers without a forward pass.

Erasing concept j lowers the margin m[r] over rival r by w[r, j]. With harm = max(w, 0), some erasure within
S changes the prediction exactly when harm[r, S].sum() >= m[r] for some r. So the CXps are the minimal sets
that reach one rival's margin, and the AXps the minimal sets that cover, for every rival, all harm beyond it.
"""
