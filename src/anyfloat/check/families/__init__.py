"""The cases, by kernel family. Each takes a `Probe`, and raises if the device gets a result wrong."""
