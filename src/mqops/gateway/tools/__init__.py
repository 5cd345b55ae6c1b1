"""What runs beside a gateway: the playground, bench, provisioning, and their clients."""
