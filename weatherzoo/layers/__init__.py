"""The building blocks of both networks. They know only tensors."""
