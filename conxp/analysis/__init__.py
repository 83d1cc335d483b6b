"""From the explanations of single images to statements about a behaviour."""
