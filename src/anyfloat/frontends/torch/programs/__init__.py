"""From an FX graph of ATen ops to a program that runs on anyfloat's ops, for both ways in."""
