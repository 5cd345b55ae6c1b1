"""The one path of a read and of a write: invocation, plan, approval, audit and outcome."""
