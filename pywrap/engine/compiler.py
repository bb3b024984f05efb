"""Compile the Stan file given. Run as a child process.

CmdStanPy changes the working directory and reads the toolchain from the environment, so it
gets a process of its own.
"""

import sys

import cmdstanpy

if __name__ == "__main__":
    cmdstanpy.compile_stan_file(sys.argv[1])
