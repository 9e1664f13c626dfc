"""`scan`: a loop whose step is captured once, and repeated without Python."""
