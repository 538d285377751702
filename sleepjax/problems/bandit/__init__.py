"""`Environment`: losses, a feedback graph and availability, combined freely."""
