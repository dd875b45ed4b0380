"""Any table as blocks of rows, with the roles that its columns play."""
