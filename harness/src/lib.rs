//! The `handclasp` command. A library only so that the tests and benchmarks can drive it: not an API.
