"""What any command needs of the machine: files, devices, processes and progress bars."""
