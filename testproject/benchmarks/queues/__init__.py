"""One module for each entry of `contenders.CONTENDERS`."""
