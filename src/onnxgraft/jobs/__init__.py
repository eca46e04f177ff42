"""One module per public function."""
