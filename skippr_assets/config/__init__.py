"""Settings: from `skippr-assets.yaml`, a component or flags, to typed values that open nothing yet."""
