"""The census finds the variables that hold this process's memory: the holders.

It collects no garbage, keeps nothing alive and runs none of the job's code. It is imported only
when the first census is taken.
"""
