"""What a fit returns: the model, its statistics and its saved form."""
