"""Every choice of where and how a problem is solved, and the timings behind those choices."""
