"""The PyTorch front end. Only `importing` can be imported without PyTorch."""
