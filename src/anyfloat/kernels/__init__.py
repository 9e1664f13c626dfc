"""The few problems that every op reduces to, and how each kind of machine schedules them."""
