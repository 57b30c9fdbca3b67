"""`python -m ipjax`, the same as the `ipjax` command."""

from ipjax.cli import program

if __name__ == "__main__":
    program()
