"""`python -m dglsess_cli`, which is what `torchrun -m` needs."""

from .main import main

main(prog_name="dglsess")
