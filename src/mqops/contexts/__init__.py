"""Context files and credential stores."""
