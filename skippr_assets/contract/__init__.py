"""What a table promises, in Arrow alone: specs, tokens, changes and the rules that resolve them."""
