"""Python 3.13 has no crypt, and without it cloud-init fails an Azure VM that has a password."""


def crypt(_password, salt=None):
    """Nothing on a node asks for a password, so this is a hash that none matches."""
    return "*"
