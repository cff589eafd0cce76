"""`python -m tests.support.conda_folder SPEC...` prints the folder of these programs from conda-forge."""

import sys

from pooltrace.demo.throwaway.conda import conda_programs

if __name__ == "__main__":
    print(conda_programs(*sys.argv[1:]))
