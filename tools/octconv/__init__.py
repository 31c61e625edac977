"""`abele-octconv`: its flags, its course and its reports."""
