"""Private. Inputs, output columns and the step loop, which Spark and the in-process runner both drive."""
