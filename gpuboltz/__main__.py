from gpuboltz.cli import main

main(prog_name="gpuboltz")
