"""One adapter for each library. They use `fprev.targets`, as a third party's would, and its module `private`."""
