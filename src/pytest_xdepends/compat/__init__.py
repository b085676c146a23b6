"""All that is known of other plugins, a file for each."""
