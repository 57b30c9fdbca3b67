"""Models as pure functions of noise, and the pairs that they form."""
