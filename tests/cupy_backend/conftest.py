from cuda_device import ON_GPU

# Not collected rather than skipped, so that any skip in these tests means something.
collect_ignore = ["virtual"] if ON_GPU else ["gpu"]
