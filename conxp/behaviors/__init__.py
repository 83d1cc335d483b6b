"""From the explanations of single images to statements about a set of them."""
