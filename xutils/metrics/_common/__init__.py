"""What several families of metrics use."""
