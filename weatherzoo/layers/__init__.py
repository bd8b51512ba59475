"""The building blocks of the networks. They know only tensors."""
