"""Evidence beside the holders' sizes: queues, the inputs' shapes, and what native code may hold."""
