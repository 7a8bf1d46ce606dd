"""One adapter for each library. They use only `fprev.targets`, as a third party's would."""
