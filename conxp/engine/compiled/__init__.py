"""What Numba compiles: sets as rows of bits, and XpEnum's steps for many images and seeds at once."""
