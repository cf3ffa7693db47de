"""One module for each stage. Each ties the functions that do the work to the build folder."""
